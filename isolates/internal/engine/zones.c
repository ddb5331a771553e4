// ICU puts its version in the name of each function.
#ifdef V8_13
#define udata_setCommonData udata_setCommonData_74
#else
#define udata_setCommonData udata_setCommonData_71
#endif

void udata_setCommonData(const void* package, int* status);

int sb_use_zones(const void* package) {
  int status = 0;
  udata_setCommonData(package, &status);
  return status;
}
