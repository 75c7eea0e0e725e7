// printf writes out its template and arguments as they are, and process.py formats them.
// A call is "\0P", the template, then "\0=" before each argument, and "\0;". A number is its 64 bits, in hexadecimal.
#include <stdarg.h>
#include <stdint.h>
#include <unistd.h>

#define WEAK __attribute__((weak))  // The reader's source may bring its own.

static void send(const char* mark, const char* text) {
  size_t size = 0;
  while (text[size]) size++;
  write(1, mark, 2);
  write(1, text, size);
}

static void send_number(uint64_t bits) {
  char digits[17] = {0};
  for (int i = 15; i >= 0; i--, bits >>= 4) digits[i] = "0123456789abcdef"[bits & 15];
  send("\0=", digits);
}

static int among(char letter, const char* letters) {
  while (*letters && *letters != letter) letters++;
  return *letters;
}

WEAK int printf(const char* template, ...) {
  static int calls;
  if (calls > MAX_PRINTS) return 0;
  if (calls++ == MAX_PRINTS) template = "Later calls of printf are not shown.\n";
  va_list rest;
  va_start(rest, template);
  send("\0P", template);
  for (const char* at = template; *at;) {
    if (*at++ != '%') continue;
    for (; among(*at, "-+ #.*0123456789hlzjt"); at++)
      if (*at == '*') send_number(va_arg(rest, int));
    if (*at == 's') {
      const char* text = va_arg(rest, const char*);
      send("\0=", text ? text : "(null)");
    } else if (among(*at, "fFeEgGaA")) {
      send_number((union { double value; uint64_t bits; }){va_arg(rest, double)}.bits);
    } else if (among(*at, "diuoxXcp")) {
      send_number(va_arg(rest, uint64_t));  // A narrower integer has a slot of 8 bytes too.
    }
    if (*at) at++;
  }
  send("\0;", "");
  va_end(rest);
  return 0;
}

// Compilers turn simple calls of printf into these.
WEAK int puts(const char* text) { return printf("%s\n", text); }
WEAK int putchar(int letter) { return printf("%c", letter); }
