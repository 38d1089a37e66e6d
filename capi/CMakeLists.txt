kiln_add_part(kiln_capi
  allocator.cpp attention.cpp boundary.cpp builder.cpp call.cpp serving.cpp variants.cpp)
target_link_libraries(kiln_capi PUBLIC kiln_attention)
set_property(SOURCE boundary.cpp PROPERTY COMPILE_DEFINITIONS KILN_VERSION="${PROJECT_VERSION}")
