/* The native methods of anyshape.Native.
 *
 * Text crosses as UTF-8 bytes, since JNI's own encoding differs and ends the process on bytes that it dislikes. A
 * layout is a long[] that holds an element type and then the dims, or ASH_LIST and a length.
 */
#include <jni.h>
#include <stdlib.h>
#include <string.h>

#include "anyshape.h"

#define NATIVE(type, name, ...) \
  JNIEXPORT type JNICALL Java_anyshape_Native_##name(JNIEnv *env, jclass self, __VA_ARGS__)
#define MODEL(handle) ((ash_model *)(intptr_t)(handle))
#define TENSOR(handle) ((const ash_tensor *)(intptr_t)(handle))
#define SESSION(handle) ((ash_session *)(intptr_t)(handle))

static jbyteArray to_bytes(JNIEnv *env, const char *text) {
  jsize length = (jsize)strlen(text);
  jbyteArray bytes = (*env)->NewByteArray(env, length);
  if (bytes) (*env)->SetByteArrayRegion(env, bytes, 0, length, (const jbyte *)text);
  return bytes;
}

static jlongArray to_layout(JNIEnv *env, int32_t dtype, int32_t rank, const int64_t *dims) {
  jlongArray layout = (*env)->NewLongArray(env, 1 + rank);
  if (!layout) return NULL;
  (*env)->SetLongArrayRegion(env, layout, 0, 1, &(jlong){dtype});
  (*env)->SetLongArrayRegion(env, layout, 1, rank, dims);
  return layout;
}

/* Leaves an exception pending, unless the status is ASH_OK. */
static void check(JNIEnv *env, jclass native, ash_status status, const ash_error *error) {
  if (!status) return;
  jmethodID fail = (*env)->GetStaticMethodID(env, native, "fail", "(I[B)V");
  jbyteArray message = fail ? to_bytes(env, error->message) : NULL;
  if (message) (*env)->CallStaticVoidMethod(env, native, fail, (jint)status, message);
}

/* `path` ends in a zero byte. */
NATIVE(jlong, load, jbyteArray path) {
  jbyte *text = (*env)->GetByteArrayElements(env, path, NULL);
  if (!text) return 0;
  ash_model *model;
  ash_error error;
  ash_status status = ash_load((const char *)text, &model, &error);
  (*env)->ReleaseByteArrayElements(env, path, text, JNI_ABORT);
  check(env, self, status, &error);
  return (intptr_t)model;
}

NATIVE(jlong, loadBuffer, jobject buffer) {
  ash_model *model;
  ash_error error;
  size_t size = (size_t)(*env)->GetDirectBufferCapacity(env, buffer);
  check(env, self, ash_load_memory((*env)->GetDirectBufferAddress(env, buffer), size, &model, &error), &error);
  return (intptr_t)model;
}

NATIVE(void, freeModel, jlong model) { ash_model_free(MODEL(model)); }

NATIVE(jbyteArray, signature, jlong model) { return to_bytes(env, ash_signature(MODEL(model))); }

NATIVE(jbyteArray, contentHash, jlong model) { return to_bytes(env, ash_content_hash(MODEL(model))); }

NATIVE(jbyteArray, target, jlong model) { return to_bytes(env, ash_target(MODEL(model))); }

NATIVE(jbyteArray, inputName, jlong model, jint index) {
  const ash_tensor_info *input = ash_describe_input(MODEL(model), index);
  return input ? to_bytes(env, input->name) : NULL;
}

NATIVE(jlongArray, inputLayout, jlong model, jint index) {
  const ash_tensor_info *input = ash_describe_input(MODEL(model), index);
  return to_layout(env, input->dtype, input->rank, input->dims);
}

NATIVE(jboolean, inputIsMutated, jlong model, jint index) { return ash_describe_input(MODEL(model), index)->mutated; }

NATIVE(jint, inputListDepth, jlong model, jint index) { return ash_describe_input(MODEL(model), index)->list_depth; }

NATIVE(jbyteArray, describeSize, jlong model, jint index, jlongArray bounds) {
  const ash_size_info *size = ash_describe_size(MODEL(model), index);
  if (!size) return NULL;
  (*env)->SetLongArrayRegion(env, bounds, 0, 2, (jlong[]){size->low, size->high});
  return to_bytes(env, size->name);
}

NATIVE(jint, resultCount, jlong model) {
  jint count = 0;
  while (ash_describe_result(MODEL(model), count)) count++;
  return count;
}

NATIVE(jlong, createSession, jlong model, jint threads) {
  ash_session *session;
  ash_error error;
  check(env, self, ash_session_create(MODEL(model), threads, &session, &error), &error);
  return (intptr_t)session;
}

NATIVE(void, freeSession, jlong session) { ash_session_free(SESSION(session)); }

NATIVE(void, reset, jlong session, jlong seed) { ash_reset(SESSION(session), (uint64_t)seed); }

NATIVE(void, setMemoryLimit, jlong session, jlong bytes) { ash_set_memory_limit(SESSION(session), bytes); }

NATIVE(void, cancel, jlong session) { ash_cancel(SESSION(session)); }

NATIVE(jlong, memory, jlong session, jlongArray sizes) {
  jlong *values = sizes ? (*env)->GetLongArrayElements(env, sizes, NULL) : NULL;
  if (sizes && !values) return 0;
  int64_t bytes = 0;
  ash_error error;
  ash_status status = ash_memory(SESSION(session), values, &bytes, &error);
  if (values) (*env)->ReleaseLongArrayElements(env, sizes, values, JNI_ABORT);
  check(env, self, status, &error);
  return bytes;
}

/* A rank beyond the limit is kept, for the runtime to refuse. */
static void view(JNIEnv *env, jobject buffer, jlongArray layout, ash_tensor *tensor) {
  jlong dtype;
  tensor->data = buffer ? (*env)->GetDirectBufferAddress(env, buffer) : NULL;
  tensor->rank = (*env)->GetArrayLength(env, layout) - 1;
  (*env)->GetLongArrayRegion(env, layout, 0, 1, &dtype);
  (*env)->GetLongArrayRegion(env, layout, 1, tensor->rank < ASH_RANK_LIMIT ? tensor->rank : ASH_RANK_LIMIT,
                             tensor->dims);
  tensor->dtype = (int32_t)dtype;
}

/* After the inputs come the items of each list, in the order of the lists. */
NATIVE(void, run, jlong session, jint input_count, jobjectArray buffers, jobjectArray layouts) {
  jsize count = (*env)->GetArrayLength(env, buffers);
  ash_tensor *inputs = calloc((size_t)count + 1, sizeof *inputs);
  int64_t next_item = input_count;
  for (jsize index = 0; inputs && index < count; index++) {
    jobject buffer = (*env)->GetObjectArrayElement(env, buffers, index);
    jlongArray layout = (*env)->GetObjectArrayElement(env, layouts, index);
    view(env, buffer, layout, &inputs[index]);
    if (inputs[index].dtype == ASH_LIST) {
      inputs[index].data = inputs + next_item;
      next_item += inputs[index].dims[0];
    }
    (*env)->DeleteLocalRef(env, buffer);
    (*env)->DeleteLocalRef(env, layout);
  }
  ash_error error = {"cannot allocate the list of inputs"};
  ash_status status = inputs ? ash_run(SESSION(session), inputs, input_count, &error) : ASH_OUT_OF_MEMORY;
  free(inputs);
  check(env, self, status, &error);
}

NATIVE(jlong, result, jlong session, jint index) { return (intptr_t)ash_result(SESSION(session), index); }

NATIVE(jlong, item, jlong list, jint index) { return (intptr_t)((const ash_tensor *)TENSOR(list)->data + index); }

NATIVE(jlongArray, layout, jlong tensor) {
  return to_layout(env, TENSOR(tensor)->dtype, TENSOR(tensor)->rank, TENSOR(tensor)->dims);
}

/* `buffer` is exactly as large as the tensor. */
NATIVE(void, copy, jlong tensor, jobject buffer) {
  jlong bytes = (*env)->GetDirectBufferCapacity(env, buffer);
  if (bytes > 0) memcpy((*env)->GetDirectBufferAddress(env, buffer), TENSOR(tensor)->data, (size_t)bytes);
}
