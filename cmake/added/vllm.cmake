target_sources(kiln_kernels PRIVATE kernels/serving/slots.cpp)
