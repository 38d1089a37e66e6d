kiln_add_part(kiln_codegen
  Bits.cpp Boxes.cpp ConvertToLLVM.cpp DirectLoad.cpp DirectStore.cpp EmitPtx.cpp Emitter.cpp Faults.cpp Float8.cpp GlobalMemory.cpp
  LowerToThreads.cpp Moves.cpp Permutations.cpp PreciseMath.cpp Predicates.cpp Reductions.cpp RegisterTiles.cpp
  Rings.cpp ScalarMath.cpp
  Scatter.cpp Scratch.cpp SharedTiles.cpp Signature.cpp SmallRemainders.cpp Softmax.cpp
  sm80/Channels.cpp sm80/CpAsync.cpp sm80/MmaSync.cpp
  sm90/Barriers.cpp sm90/Channels.cpp sm90/Roles.cpp sm90/SharedOperand.cpp sm90/Tma.cpp sm90/Wgmma.cpp
  sm100/Channels.cpp sm100/Tcgen05.cpp sm100/TensorMemory.cpp)
kiln_use_mlir(kiln_codegen)
target_link_libraries(kiln_codegen PUBLIC kiln_ir_support
  MLIRArithToLLVM MLIRControlFlowToLLVM MLIRMathToLLVM MLIRSCFToControlFlow MLIRNVVMDialect
  MLIRBuiltinToLLVMIRTranslation MLIRLLVMToLLVMIRTranslation MLIRNVVMToLLVMIRTranslation
  LLVMNVPTXCodeGen LLVMPasses)
