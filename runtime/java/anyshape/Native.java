package anyshape;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;

/** The functions of jni.c. They trust their arguments, which the public classes check. */
final class Native {
  static {
    System.loadLibrary("anyshape_jni");
  }

  private Native() {}

  static String text(byte[] utf8) {
    return new String(utf8, StandardCharsets.UTF_8);
  }

  /** Called from jni.c. */
  static void fail(int status, byte[] message) {
    throw new AnyshapeException(AnyshapeException.Status.values()[status - 1], text(message));
  }

  static native long load(byte[] path);

  static native long loadBuffer(ByteBuffer bytes);

  static native void freeModel(long model);

  static native byte[] signature(long model);

  static native byte[] contentHash(long model);

  static native byte[] target(long model);

  static native byte[] inputName(long model, int index);

  static native long[] inputLayout(long model, int index);

  static native boolean inputIsMutated(long model, int index);

  static native int inputListDepth(long model, int index);

  static native byte[] describeSize(long model, int index, long[] bounds);

  static native int resultCount(long model);

  static native long createSession(long model, int threads);

  static native void freeSession(long session);

  static native void reset(long session, long seed);

  static native void setMemoryLimit(long session, long bytes);

  static native void cancel(long session);

  static native long memory(long session, long[] sizes);

  static native void run(long session, int inputCount, ByteBuffer[] buffers, long[][] layouts);

  static native long result(long session, int index);

  static native long item(long list, int index);

  static native long[] layout(long tensor);

  static native void copy(long tensor, ByteBuffer buffer);
}
