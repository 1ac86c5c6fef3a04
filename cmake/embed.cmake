# Turns kernels/ and runtime/ under ROOT into the table of src/base/embedded.h, written to OUTPUT.
file(GLOB paths RELATIVE "${ROOT}" "${ROOT}/kernels/*/*.h" "${ROOT}/runtime/*/*.[ch]"
     "${ROOT}/runtime/*/*.ld" "${ROOT}/runtime/*/*.cu")
list(SORT paths)
set(arrays "")
set(rows "")
foreach(path IN LISTS paths)
  string(MAKE_C_IDENTIFIER "file_${path}" name)
  file(READ "${ROOT}/${path}" hex HEX)
  string(REGEX REPLACE "(................................)" "\\1\n" hex "${hex}")
  string(REGEX REPLACE "([0-9a-f][0-9a-f])" "0x\\1," bytes "${hex}")
  string(APPEND arrays "static const unsigned char ${name}[] = {\n${bytes}0};\n")
  string(APPEND rows "    {\"${path}\", (const char *)${name}},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include \"base/embedded.h\"\n${arrays}"
     "const EmbeddedFile embedded_files[] = {\n${rows}    {0, 0}};\n")
