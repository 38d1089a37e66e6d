kiln_add_part(kiln_capi
  allocator.cpp attention.cpp boundary.cpp builder.cpp call.cpp routine.cpp serving.cpp survey.cpp
  variants.cpp)
target_link_libraries(kiln_capi PUBLIC kiln_attention kiln_routines)
set_property(SOURCE boundary.cpp PROPERTY COMPILE_DEFINITIONS KILN_VERSION="${PROJECT_VERSION}")
