foreach(example custom_mask fused_gemm gallery kernel_speed training)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE Kiln::kiln)
endforeach()
