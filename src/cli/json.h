// Printing JSON values. The program must build with a C compiler alone, so this uses no library.
#ifndef TEMPRA_CLI_JSON_H
#define TEMPRA_CLI_JSON_H

// Prints `before` as it is, and then the value. Bytes that are not UTF-8 become U+FFFD.
void json_print_string(const char *before, const char *text);
// Infinities and NaN become null.
void json_print_number(const char *before, double number);

#endif
