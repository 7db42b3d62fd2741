import anyshape.AnyshapeException;
import anyshape.AnyshapeException.Status;
import anyshape.DType;
import anyshape.Model;
import anyshape.Session;
import anyshape.Tensor;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;

/** Run with assertions on. The arguments are a scratch folder and then models of samples.py and format2.ash. */
public class BindingChecks {
  public static void main(String[] arguments) throws Exception {
    Path doubler = Path.of(arguments[1]);
    overwritingRunsTheNewModel(Path.of(arguments[0], "model.ash"), doubler, Path.of(arguments[2]));
    loadsFromBuffers(doubler);
    refusesBadTensors(Model.load(doubler.toString()).session(), Model.load(arguments[6]).session());
    describesAndLimits(Model.load(arguments[3]));
    sessionsKeepTheirOwnState(Model.load(arguments[4]));
    cancelStopsAnEndlessLoop(Model.load(arguments[5]).session());
    anyNonzeroByteIsTrue(Model.load(arguments[7]).session());
    passesAndReceivesLists(Model.load(arguments[8]));
  }

  static void passesAndReceivesLists(Model model) {
    assert model.inputs().size() == 3 && model.inputs().get(1).listDepth == 2;
    Session session = model.session();
    Tensor wide = Tensor.of(new float[] {1, 2, 3, 4}, 2, 2);
    Tensor mask = Tensor.allocate(DType.BOOL, 3);
    mask.buffer().put(new byte[] {1, 0, 1});
    Tensor none = Tensor.list();
    Tensor[] results =
        session.run(
            Tensor.list(wide, Tensor.of(new float[] {5, 6}, 2, 1)),
            Tensor.list(none, Tensor.list(mask)),
            Tensor.list(none, Tensor.list(Tensor.of(new long[] {5}))));
    assert Arrays.toString(results).equals("[[F32[2, 2], F32[1, 2]], [[], [I64[]]], I64[]]");
    assert Arrays.equals(results[0].items().get(1).toFloatArray(), new float[] {10, 12});
    assert results[1].items().get(1).items().get(0).toLongArray()[0] == 10;
    Tensor uneven = Tensor.list(wide, Tensor.of(new float[] {1}, 1, 1));
    assert refusal(Status.BAD_INPUT, () -> session.run(uneven, none, none)).startsWith("input 'views[1]', dim 0: got 1");
    assert refusal(Status.BAD_INPUT, () -> results[0].toFloatArray()).startsWith("got a list");
    assert refusal(Status.BAD_INPUT, () -> Tensor.list(wide, null)).equals("item 1 of the list is null");
  }

  static String refusal(Status status, Runnable action) {
    try {
      action.run();
    } catch (AnyshapeException error) {
      assert error.status() == status : error;
      return error.getMessage();
    }
    throw new AssertionError("no refusal");
  }

  static Tensor ones() {
    float[] values = new float[16];
    Arrays.fill(values, 1);
    return Tensor.of(values, 1, 16);
  }

  static float factor(Model model) {
    try (Session session = model.session()) {
      return session.run(ones())[0].toFloatArray()[15];
    }
  }

  static void overwritingRunsTheNewModel(Path path, Path doubler, Path tripler) throws Exception {
    Model old = Model.load(Files.write(path, Files.readAllBytes(doubler)).toString());
    Model fresh = Model.load(Files.write(path, Files.readAllBytes(tripler)).toString());
    assert factor(old) == 2 && factor(fresh) == 3 && !old.contentHash().equals(fresh.contentHash());
    Files.write(path, Arrays.copyOf(Files.readAllBytes(doubler), 100));
    assert refusal(Status.BAD_FILE, () -> Model.load(path.toString())).contains("is cut short");
    assert refusal(Status.BAD_FILE, () -> Model.load("absent \uD83D\uDE00")).contains("'absent \uD83D\uDE00'");
  }

  static void loadsFromBuffers(Path doubler) throws Exception {
    assert factor(Model.load(ByteBuffer.wrap(Files.readAllBytes(doubler)))) == 2;
    Model mapped = Model.load(FileChannel.open(doubler).map(FileChannel.MapMode.READ_ONLY, 0, Files.size(doubler)));
    Session session = mapped.session();
    mapped.close();
    mapped.close();
    mapped = null;
    System.gc();
    Tensor result = session.run(ones())[0];
    assert Arrays.equals(session.run(Tensor.allocate(DType.F32, 0, 16))[0].shape(), new long[] {0, 16});
    session.close();
    session.cancel();
    assert result.toFloatArray()[0] == 2;
    try {
      session.run(ones());
      throw new AssertionError("ran while closed");
    } catch (IllegalStateException expected) {
      assert expected.getMessage().equals("the session is closed");
    }
  }

  static void refusesBadTensors(Session scale, Session accumulate) {
    ByteBuffer four = ByteBuffer.allocateDirect(4).order(ByteOrder.nativeOrder());
    refusal(Status.BAD_INPUT, () -> Tensor.of(new float[3], 1, 16));
    refusal(Status.BAD_INPUT, () -> Tensor.wrap(four, DType.F32, 2));
    refusal(Status.BAD_INPUT, () -> Tensor.wrap(four, DType.F32, -1, -1));
    refusal(Status.BAD_INPUT, () -> Tensor.wrap(ByteBuffer.allocate(4), DType.F32, 1));
    refusal(Status.BAD_INPUT, () -> Tensor.wrap(ByteBuffer.allocateDirect(4), DType.F32, 1));
    refusal(Status.OUT_OF_MEMORY, () -> Tensor.allocate(DType.F32, 1L << 32, 1L << 32));
    refusal(Status.BAD_INPUT, () -> scale.run((Tensor) null));
    refusal(Status.BAD_INPUT, () -> scale.run(ones(), ones()));
    assert refusal(Status.BAD_INPUT, () -> scale.run()).startsWith("input 'x' is missing");
    assert refusal(Status.BAD_INPUT, () -> scale.run(Tensor.allocate(DType.F32, new long[40]))).contains("rank 40");

    Tensor readOnly = Tensor.wrap(four.asReadOnlyBuffer().order(ByteOrder.nativeOrder()), DType.F32, 1);
    Tensor five = Tensor.of(new float[] {5}, 1);
    assert refusal(Status.BAD_INPUT, () -> accumulate.run(readOnly, five)).endsWith("read-only");
    accumulate.run(Tensor.wrap(four, DType.F32, 1), five);
    assert four.getFloat(0) == 5;
  }

  static void describesAndLimits(Model encoder) {
    Model.Input mask = encoder.inputs().get(1);
    assert mask.name.equals("mask") && mask.dtype == DType.I64 && Arrays.equals(mask.shape(), new long[] {-1, -1});
    Model.Size length = encoder.sizes().get(1);
    assert length.name.equals("s") && length.low == 1 && length.high == 512;

    Session session = encoder.session(2);
    Tensor ids = Tensor.of(new long[] {1, 1}, 1, 2);
    System.out.println(refusal(Status.BAD_INPUT, () -> session.run(ids, Tensor.allocate(DType.I64, 1, 3))));
    refusal(Status.BAD_INPUT, () -> session.memory(1));
    assert session.worstCaseMemory() >= session.memory(64, 512);
    session.setMemoryLimit(session.memory(1, 2));
    session.run(ids, ids);
    session.setMemoryLimit(session.memory(1, 2) - 1);
    refusal(Status.OUT_OF_MEMORY, () -> session.run(ids, ids));
  }

  static void sessionsKeepTheirOwnState(Model history) {
    IntStream.range(0, 8).parallel().forEach(token -> {
      try (Session session = history.session()) {
        Tensor ids = Tensor.of(new long[] {token}, 1);
        for (int count = 1; count <= 50; count++) {
          assert session.run(ids)[0].toFloatArray()[0] == 2 * token * count;
        }
        session.reset(0);
        assert session.run(ids)[0].toFloatArray()[0] == 2 * token;
      }
    });
  }

  static void anyNonzeroByteIsTrue(Session count) {
    Tensor mask = Tensor.allocate(DType.BOOL, 4);
    mask.buffer().put(new byte[] {-1, 0, 2, 1});
    assert count.run(mask)[0].toFloatArray()[0] == 3 && mask.buffer().get(0) == -1;
  }

  static void cancelStopsAnEndlessLoop(Session counter) throws Exception {
    CompletableFuture<Void> call =
        CompletableFuture.runAsync(() -> refusal(Status.CANCELLED, () -> counter.run(Tensor.of(new long[] {-1000}))));
    while (!call.isDone()) {
      counter.cancel();
      Thread.sleep(10);
    }
    call.get();
    assert counter.run(Tensor.of(new long[] {4}))[0].toLongArray()[0] == 4;
  }
}
