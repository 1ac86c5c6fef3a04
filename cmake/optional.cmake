# Libraries that Tempra builds without. What needs a missing one then names its package.
# -DTEMPRA_JPEG=OFF and so on leave out one that is installed.
# Further arguments are libraries that the first one needs.
function(use_if_found name header library)
  option(TEMPRA_${name} "Use lib${library} if it is installed" ON)
  find_path(${name}_INCLUDE_DIR ${header})
  find_library(${name}_LIBRARY ${library})
  set(libraries "${${name}_LIBRARY}")
  foreach(other ${ARGN})
    find_library(${name}_${other}_LIBRARY ${other})
    list(APPEND libraries "${${name}_${other}_LIBRARY}")
  endforeach()
  if(TEMPRA_${name} AND ${name}_INCLUDE_DIR AND NOT libraries MATCHES "-NOTFOUND")
    target_compile_definitions(tempra_core PRIVATE TEMPRA_HAVE_${name})
    target_include_directories(tempra_core SYSTEM PRIVATE "${${name}_INCLUDE_DIR}")
    set(needed_libraries ${needed_libraries} ${libraries} PARENT_SCOPE)
  endif()
endfunction()

use_if_found(JANSSON jansson.h jansson)
use_if_found(JPEG jpeglib.h jpeg)
use_if_found(PNG png.h png)
use_if_found(WEBP webp/demux.h webpdemux webp)
use_if_found(LIBARCHIVE archive.h archive)
use_if_found(ZLIB zlib.h z)

# Only the program uses MPI. Looking for it starts none of it.
option(TEMPRA_MPI "Use MPI if it is installed" ON)
if(TEMPRA_MPI)
  find_package(MPI QUIET COMPONENTS C)
endif()
