package anyshape;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;

/**
 * A loaded .ash file, which any number of threads may share. It holds native code: load only what you would trust as
 * a native library.
 */
public final class Model implements AutoCloseable {
  /** One input, as the model wants it. */
  public static final class Input {
    public final String name;
    public final DType dtype;
    /** Whether calls write to it. */
    public final boolean mutated;
    /** 1 for a list, and 2 for a list of lists. The type and the shape are then those of an item. */
    public final int listDepth;

    private final long[] shape;

    private Input(byte[] name, long[] layout, boolean mutated, int listDepth) {
      this.name = Native.text(name);
      this.mutated = mutated;
      this.listDepth = listDepth;
      dtype = Tensor.dtypeOf(layout);
      shape = Tensor.shapeOf(layout);
    }

    /** Holds -1 where the extent varies. */
    public long[] shape() {
      return shape.clone();
    }
  }

  /** A named dim and its inclusive bounds. {@code high} is -1 where there is none. */
  public static final class Size {
    public final String name;
    public final long low;
    public final long high;

    private Size(byte[] name, long[] bounds) {
      this.name = Native.text(name);
      low = bounds[0];
      high = bounds[1];
    }
  }

  final int resultCount;
  private final String signature;
  private final String contentHash;
  private final String target;
  private final List<Input> inputs = new ArrayList<>();
  private final List<Size> sizes = new ArrayList<>();
  private final ByteBuffer source; // which the runtime may read for as long as a session refers to this model
  private long handle;

  private Model(long handle, ByteBuffer source) {
    this.handle = handle;
    this.source = source;
    resultCount = Native.resultCount(handle);
    signature = Native.text(Native.signature(handle));
    contentHash = Native.text(Native.contentHash(handle));
    target = Native.text(Native.target(handle));
    for (byte[] name; (name = Native.inputName(handle, inputs.size())) != null; ) {
      int index = inputs.size();
      long[] layout = Native.inputLayout(handle, index);
      inputs.add(new Input(name, layout, Native.inputIsMutated(handle, index), Native.inputListDepth(handle, index)));
    }
    long[] bounds = new long[2];
    for (byte[] name; (name = Native.describeSize(handle, sizes.size(), bounds)) != null; ) {
      sizes.add(new Size(name, bounds));
    }
  }

  /** Loads whatever is at the path now, even if it has been loaded before. */
  public static Model load(String path) {
    if (path.indexOf('\0') >= 0) {
      throw new AnyshapeException(AnyshapeException.Status.BAD_FILE, "the path holds a NUL character");
    }
    return new Model(Native.load((path + '\0').getBytes(StandardCharsets.UTF_8)), null);
  }

  /** Loads the bytes that remain in a buffer, such as a mapped asset. Leave them unchanged while the model is in use. */
  public static Model load(ByteBuffer bytes) {
    ByteBuffer direct =
        bytes.isDirect() ? bytes.slice() : ByteBuffer.allocateDirect(bytes.remaining()).put(bytes.duplicate());
    return new Model(Native.loadBuffer(direct), direct);
  }

  public String signature() {
    return signature;
  }

  /** The SHA-256 of the model's code, weights and manifest, in hexadecimal. */
  public String contentHash() {
    return contentHash;
  }

  /** The target that was chosen for this CPU. */
  public String target() {
    return target;
  }

  public List<Input> inputs() {
    return Collections.unmodifiableList(inputs);
  }

  public List<Size> sizes() {
    return Collections.unmodifiableList(sizes);
  }

  /** A session whose calls use the cores that the process may use. */
  public Session session() {
    return session(0);
  }

  public synchronized Session session(int threads) {
    if (handle == 0) {
      throw new IllegalStateException("the model is closed");
    }
    return new Session(this, Native.createSession(handle, threads));
  }

  /** The model's sessions stay usable until they are closed too. */
  @Override
  public synchronized void close() {
    Native.freeModel(handle);
    handle = 0;
  }

  /** Checks what the runtime cannot see. */
  void checkInput(int index, Tensor given) {
    String name = index < inputs.size() ? "input '" + inputs.get(index).name + "'" : "input " + index;
    if (given == null) {
      throw AnyshapeException.badInput(name + ": got null, expected a tensor");
    }
    if (index < inputs.size() && inputs.get(index).mutated && !given.isList() && given.bytes.isReadOnly()) {
      throw AnyshapeException.badInput(name + ": the model writes to it, but the buffer is read-only");
    }
  }
}
