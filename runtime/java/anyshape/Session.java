package anyshape;

import java.nio.ByteBuffer;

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
    ByteBuffer[] buffers = new ByteBuffer[inputs.length];
    long[][] layouts = new long[inputs.length][];
    for (int index = 0; index < inputs.length; index++) {
      Tensor input = inputs[index];
      model.checkInput(index, input);
      buffers[index] = input.bytes;
      layouts[index] = input.layout;
    }
    Native.run(open(), buffers, layouts);
    Tensor[] results = new Tensor[model.resultCount];
    for (int index = 0; index < results.length; index++) {
      long[] layout = Native.resultLayout(handle, index);
      if (layout != null) {
        results[index] = Tensor.allocate(Tensor.dtypeOf(layout), Tensor.shapeOf(layout));
        Native.copyResult(handle, index, results[index].bytes);
      }
    }
    return results;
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
