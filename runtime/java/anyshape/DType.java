package anyshape;

/** Element types, in the order of the C library's codes. A BOOL is one byte, 0 or 1. */
public enum DType {
  BOOL(1),
  I8(1),
  I16(2),
  I32(4),
  I64(8),
  U8(1),
  U16(2),
  U32(4),
  U64(8),
  F32(4),
  F64(8);

  public final int bytes;

  DType(int bytes) {
    this.bytes = bytes;
  }
}
