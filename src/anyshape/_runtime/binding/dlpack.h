/* The layouts of DLPack 1.x that the binding uses, through which torch shares tensors without a Python call. */
#ifndef ASH_DLPACK_H
#define ASH_DLPACK_H

#include <Python.h>
#include <stdint.h>

enum { DL_MAJOR_VERSION = 1, DL_CPU = 1 };
enum { DL_INT = 0, DL_UINT = 1, DL_FLOAT = 2, DL_BOOL = 6 };

typedef struct dl_tensor {
  void *data;
  int32_t device_kind, device_index;
  int32_t rank;
  uint8_t type_code, type_bits;
  uint16_t type_lanes;
  int64_t *dims, *strides;
  uint64_t byte_offset;
} dl_tensor;

typedef struct dl_managed_tensor {
  uint32_t major, minor;
  void *owner;
  void (*release)(struct dl_managed_tensor *self);
  uint64_t flags;
  dl_tensor tensor;
} dl_managed_tensor;

typedef struct dl_exchange {
  uint32_t major, minor;
  void *older_version, *allocate, *export_managed;
  int (*import_managed)(dl_managed_tensor *tensor, PyObject **object);
  int (*view)(PyObject *object, dl_tensor *tensor);
} dl_exchange;

#endif
