# cmake -DINPUT=file -DOUTPUT=header -DNAME=kName -P Embed.cmake writes a file's bytes as an array.
file(READ ${INPUT} digits HEX)
string(REGEX REPLACE "(..)" "0x\\1," bytes ${digits})
file(WRITE ${OUTPUT} "#pragma once\nalignas(16) inline constexpr unsigned char ${NAME}[] = {${bytes}};\n")
