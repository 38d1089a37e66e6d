# The other projects whose code ends up in Kiln's binaries, and the file of their notices.

# kiln_third_party(<name> LIBRARY|HEADER <file>) finds one file of a project, as KILN_<name>_FILE.
# The project's notice is that of the package which installed the file.
macro(kiln_third_party name kind file)
  if(${kind} STREQUAL LIBRARY)
    find_library(KILN_${name}_FILE ${file})
  else()
    find_file(KILN_${name}_FILE ${file})
  endif()
  kiln_expect("${KILN_${name}_FILE}" "${file} of ${name}")
  list(APPEND third_party_files ${KILN_${name}_FILE})
  list(APPEND third_party_pairs ${name}=${KILN_${name}_FILE})
endmacro()

kiln_third_party(LLVM LIBRARY libLLVMSupport.a)
kiln_third_party(MLIR LIBRARY libMLIRIR.a)
kiln_third_party(zlib LIBRARY libz.a)
kiln_third_party(zstd LIBRARY libzstd.a)
kiln_third_party(xxHash HEADER xxhash.h)
kiln_third_party(nlohmann_json HEADER nlohmann/json.hpp)
if(NOT KILN_LIBRARY_ONLY)
  kiln_third_party(CLI11 HEADER CLI/CLI.hpp)
endif()

set(KILN_NOTICES ${PROJECT_BINARY_DIR}/THIRD_PARTY_NOTICES.txt)
set(collect ${CMAKE_CURRENT_LIST_DIR}/collect-notices)
add_custom_command(OUTPUT ${KILN_NOTICES} VERBATIM
  COMMAND ${collect} ${KILN_NOTICES} ${KILN_LLVM_PREFIX} ${third_party_pairs}
  DEPENDS ${collect} ${third_party_files})
add_custom_target(kiln_notices DEPENDS ${KILN_NOTICES})
