//go:build !rogchap

// The fork's V8 was built against glibc 2.38, which renamed these for C23's binary literals.
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#if !__GLIBC_PREREQ(2, 38)
#define NUMBER(type, name) \
  type __isoc23_##name(const char* text, char** end, int base) { return name(text, end, base); }
NUMBER(long, strtol)
NUMBER(long long, strtoll)
NUMBER(unsigned long, strtoul)
NUMBER(unsigned long long, strtoull)

#define SCAN(source, name)                                    \
  int __isoc23_##name(source from, const char* format, ...) { \
    va_list values;                                           \
    va_start(values, format);                                 \
    int found = v##name(from, format, values);                \
    va_end(values);                                           \
    return found;                                             \
  }
SCAN(FILE*, fscanf)
SCAN(const char*, sscanf)
#endif
