package anyshape;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;

/** A dense, row-major tensor in a direct buffer of native byte order, or a {@link #list} of them. */
public final class Tensor {
  static final int LIST = 64; // ASH_LIST

  final ByteBuffer bytes;
  /** The element type's code, and then the dims. */
  final long[] layout;

  private final List<Tensor> items;

  private Tensor(Tensor[] items) {
    bytes = null;
    layout = new long[] {LIST, items.length};
    this.items = Collections.unmodifiableList(Arrays.asList(items));
  }

  private Tensor(ByteBuffer bytes, DType dtype, long[] shape) {
    this.bytes = bytes;
    items = null;
    layout = new long[1 + shape.length];
    layout[0] = dtype.ordinal();
    System.arraycopy(shape, 0, layout, 1, shape.length);
    int needed = byteCount(dtype, shape());
    if (bytes.capacity() != needed) {
      throw AnyshapeException.badInput(this + " takes " + needed + " bytes, but got " + bytes.capacity());
    }
  }

  /** A tensor of zeros. Fill it through {@link #buffer}. */
  public static Tensor allocate(DType dtype, long... shape) {
    // Android aligns a direct buffer to 8 bytes, and the JDK to at least that.
    return new Tensor(ByteBuffer.allocateDirect(byteCount(dtype, shape)), dtype, shape);
  }

  /** A tensor over the bytes that remain in a direct buffer, with no copy. */
  public static Tensor wrap(ByteBuffer buffer, DType dtype, long... shape) {
    if (!buffer.isDirect()) {
      throw AnyshapeException.badInput("the buffer is not direct");
    }
    if (dtype.bytes > 1 && buffer.order() != ByteOrder.nativeOrder()) {
      throw AnyshapeException.badInput("the buffer's order is not ByteOrder.nativeOrder()");
    }
    return new Tensor(buffer.slice(), dtype, shape);
  }

  public static Tensor of(float[] values, long... shape) {
    Tensor tensor = new Tensor(allocate(DType.F32, values.length).bytes, DType.F32, shape);
    tensor.buffer().asFloatBuffer().put(values);
    return tensor;
  }

  public static Tensor of(long[] values, long... shape) {
    Tensor tensor = new Tensor(allocate(DType.I64, values.length).bytes, DType.I64, shape);
    tensor.buffer().asLongBuffer().put(values);
    return tensor;
  }

  /** A list of run-time length. It has {@link #items}, and its shape is their number. */
  public static Tensor list(Tensor... items) {
    Tensor list = new Tensor(items.clone());
    if (list.items.contains(null)) {
      throw AnyshapeException.badInput("item " + list.items.indexOf(null) + " of the list is null");
    }
    return list;
  }

  public boolean isList() {
    return items != null;
  }

  public List<Tensor> items() {
    if (!isList()) {
      throw AnyshapeException.badInput("got the tensor " + this + ", expected a list");
    }
    return items;
  }

  public DType dtype() {
    refuseList();
    return dtypeOf(layout);
  }

  public long[] shape() {
    return shapeOf(layout);
  }

  /** A new view of the elements. */
  public ByteBuffer buffer() {
    refuseList();
    return bytes.duplicate().order(ByteOrder.nativeOrder());
  }

  public float[] toFloatArray() {
    float[] values = new float[elementCount(DType.F32)];
    buffer().asFloatBuffer().get(values);
    return values;
  }

  public long[] toLongArray() {
    long[] values = new long[elementCount(DType.I64)];
    buffer().asLongBuffer().get(values);
    return values;
  }

  @Override
  public String toString() {
    return isList() ? items.toString() : dtype() + Arrays.toString(shape());
  }

  static DType dtypeOf(long[] layout) {
    return DType.values()[(int) layout[0]];
  }

  static long[] shapeOf(long[] layout) {
    return Arrays.copyOfRange(layout, 1, layout.length);
  }

  private void refuseList() {
    if (isList()) {
      throw AnyshapeException.badInput("got a list, expected a tensor; read its items()");
    }
  }

  private int elementCount(DType expected) {
    if (dtype() != expected) {
      throw AnyshapeException.badInput("the tensor is " + dtype() + ", not " + expected);
    }
    return bytes.capacity() / expected.bytes;
  }

  private static int byteCount(DType dtype, long[] shape) {
    double bytes = dtype.bytes; // exact for every count that fits, and never wraps
    boolean empty = false;
    for (long dim : shape) {
      if (dim < 0) {
        throw AnyshapeException.badInput("the shape " + Arrays.toString(shape) + " has a negative dim");
      }
      empty |= dim == 0;
      bytes *= dim;
    }
    if (!empty && bytes > Integer.MAX_VALUE) {
      throw new AnyshapeException(
          AnyshapeException.Status.OUT_OF_MEMORY, dtype + Arrays.toString(shape) + " is too large for a ByteBuffer");
    }
    return empty ? 0 : (int) bytes;
  }
}
