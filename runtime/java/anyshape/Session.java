package anyshape;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/** One caller's working memory, state and random stream. Its calls take turns, so give each thread its own. */
public final class Session implements AutoCloseable {
  private final Model model;
  private final Object cancelling = new Object(); // a running call holds the session's own monitor
  private long handle;

  Session(Model model, long handle) {
    this.model = model;
    this.handle = handle;
  }

  /**
   * Takes the inputs in the signature's order, and gives results that own their memory. Where a model's results differ
   * in number or rank from call to call, those that this call lacks are null.
   */
  public synchronized Tensor[] run(Tensor... inputs) {
    List<Tensor> nodes = new ArrayList<>(Arrays.asList(inputs));
    for (int index = 0; index < nodes.size(); index++) {
      if (index < inputs.length) {
        model.checkInput(index, nodes.get(index));
      }
      if (nodes.get(index).isList()) {
        nodes.addAll(nodes.get(index).items());
      }
    }
    ByteBuffer[] buffers = new ByteBuffer[nodes.size()];
    long[][] layouts = new long[nodes.size()][];
    for (int index = 0; index < buffers.length; index++) {
      buffers[index] = nodes.get(index).bytes;
      layouts[index] = nodes.get(index).layout;
    }
    Native.run(open(), inputs.length, buffers, layouts);
    Tensor[] results = new Tensor[model.resultCount];
    for (int index = 0; index < results.length; index++) {
      long result = Native.result(handle, index);
      results[index] = result == 0 ? null : copyOf(result);
    }
    return results;
  }

  private static Tensor copyOf(long result) {
    long[] layout = Native.layout(result);
    if (layout[0] == Tensor.LIST) {
      Tensor[] items = new Tensor[Math.toIntExact(layout[1])];
      Arrays.setAll(items, index -> copyOf(Native.item(result, index)));
      return Tensor.list(items);
    }
    Tensor tensor = Tensor.allocate(Tensor.dtypeOf(layout), Tensor.shapeOf(layout));
    Native.copy(result, tensor.bytes);
    return tensor;
  }

  /** The bytes of working memory that a call needs, given a value for each of {@link Model#sizes}. */
  public synchronized long memory(long... sizes) {
    if (sizes.length != model.sizes().size()) {
      throw AnyshapeException.badInput("got " + sizes.length + " sizes, expected " + model.sizes().size());
    }
    return Native.memory(open(), sizes.length == 0 ? new long[1] : sizes);
  }

  /** The most working memory that any call within the bounds needs. */
  public synchronized long worstCaseMemory() {
    return Native.memory(open(), null);
  }

  /** Refuses calls that need more working memory than this. Negative for no limit, which is the default. */
  public synchronized void setMemoryLimit(long bytes) {
    Native.setMemoryLimit(open(), bytes);
  }

  /** Puts the model's state back to how it started, and restarts the random stream from {@code seed}. */
  public synchronized void reset(long seed) {
    Native.reset(open(), seed);
  }

  /** Stops the call that another thread is running, if any. */
  public void cancel() {
    synchronized (cancelling) {
      Native.cancel(handle);
    }
  }

  /** Waits for a running call to end. */
  @Override
  public synchronized void close() {
    synchronized (cancelling) {
      Native.freeSession(handle);
      handle = 0;
    }
  }

  private long open() {
    if (handle == 0) {
      throw new IllegalStateException("the session is closed");
    }
    return handle;
  }
}
