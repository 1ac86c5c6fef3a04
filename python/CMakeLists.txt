# The Python package. In a build folder it is complete under python/, ready for PYTHONPATH.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB extension_sources CONFIGURE_DEPENDS extension/*.c)
add_library(tempra_python MODULE ${extension_sources})
# One build serves every Python from 3.11 on, but for the free-threaded ones, which lack that ABI.
if(Python_SOABI MATCHES "^cpython-[0-9]+t")
  set(suffix ".${Python_SOABI}.so")
else()
  set(suffix .abi3.so)
  target_compile_definitions(tempra_python PRIVATE Py_LIMITED_API=0x030B0000)
endif()
set_target_properties(tempra_python PROPERTIES PREFIX "" OUTPUT_NAME _core SUFFIX ${suffix}
                                               LIBRARY_OUTPUT_DIRECTORY "$<1:${CMAKE_CURRENT_BINARY_DIR}/tempra>")
target_compile_definitions(tempra_python PRIVATE PY_SSIZE_T_CLEAN)
# Python.h defines these itself.
get_directory_property(definitions COMPILE_DEFINITIONS)
list(FILTER definitions EXCLUDE REGEX "^_XOPEN_SOURCE|^_FILE_OFFSET_BITS")
set_directory_properties(PROPERTIES COMPILE_DEFINITIONS "${definitions}")
target_link_libraries(tempra_python PRIVATE tempra_core Python::Module)
if(NOT APPLE)
  target_link_options(tempra_python PRIVATE "LINKER:--exclude-libs,ALL,--as-needed")
endif()

if(SKBUILD)
  install(TARGETS tempra_python DESTINATION tempra)
else()
  file(GLOB_RECURSE modules RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" CONFIGURE_DEPENDS tempra/*.py tempra/*.pyi)
  foreach(module IN LISTS modules)
    configure_file("${module}" "${module}" COPYONLY)
  endforeach()
  # As in pyproject.toml, so that torch.compile finds the back end here too.
  set(about "${CMAKE_CURRENT_BINARY_DIR}/tempra-${PROJECT_VERSION}.dist-info")
  file(WRITE "${about}/METADATA" "Metadata-Version: 2.1\nName: tempra\nVersion: ${PROJECT_VERSION}\n")
  file(WRITE "${about}/entry_points.txt" "[torch_dynamo_backends]\ntempra = tempra.torch:backend\n")
endif()
