package anyshape;

/** A refusal, with the message that C and Python give. The model and its sessions stay usable. */
public final class AnyshapeException extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** In the order of the C library's failing status codes. */
  public enum Status {
    BAD_INPUT,
    BAD_FILE,
    OUT_OF_MEMORY,
    CANCELLED
  }

  private final Status status;

  AnyshapeException(Status status, String message) {
    super(message);
    this.status = status;
  }

  static AnyshapeException badInput(String message) {
    return new AnyshapeException(Status.BAD_INPUT, message);
  }

  public Status status() {
    return status;
  }
}
