import anyshape.AnyshapeException;
import anyshape.Model;
import anyshape.Session;
import anyshape.Tensor;
import java.util.Arrays;

/** Runs a model that was compiled from a [1, 3] example on a [1, 4] input. docs/deploy.md has the commands. */
public class Example {
  public static void main(String[] arguments) {
    try (Model model = Model.load(arguments[0]);
        Session session = model.session()) {
      System.out.println(model.signature());
      System.out.println("content hash " + model.contentHash());

      float[] values = {1, 2, 3, 4};
      Tensor result = session.run(Tensor.of(values, 1, 4))[0];
      System.out.println(result + " = " + Arrays.toString(result.toFloatArray()));

      try {
        session.run(Tensor.of(values, 4));
      } catch (AnyshapeException refusal) {
        System.out.println(refusal.getMessage());
      }
    }
  }
}
