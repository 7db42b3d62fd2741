/* run_lists FILE: calls fixtures/format2.ash, and prints the message of each call that it must refuse. */
#include <string.h>

#include "common.h"

static ash_tensor list(ash_tensor *items, int64_t length) { return (ash_tensor){items, ASH_LIST, 1, {length}}; }

static const ash_tensor *item(const ash_tensor *of, int64_t at) {
  REQUIRE(of->dtype == ASH_LIST && at < of->dims[0]);
  return (const ash_tensor *)of->data + at;
}

static void refused(ash_session *session, ash_tensor views, ash_tensor masks, ash_tensor ids) {
  ash_error error;
  REQUIRE(ash_run(session, (ash_tensor[]){views, masks, ids}, 3, &error) == ASH_BAD_INPUT);
  puts(error.message);
}

int main(int count, char **words) {
  ash_model *model;
  ash_session *session;
  REQUIRE(count == 2 && !ash_load(words[1], &model, NULL) && !ash_session_create(model, 1, &session, NULL));
  const ash_tensor_info *info = ash_describe_input(model, 0);
  REQUIRE(info->list_depth == 1 && info->rank == 2 && !strcmp(info->dim_texts[1], "?"));
  REQUIRE(!ash_describe_input(model, 3) && !ash_describe_result(model, 3));

  float values[] = {1, 2, 3, 4};
  uint8_t bytes[] = {255, 0, 1};
  int64_t five = 5, seven = 7;
  ash_tensor views[] = {{values, ASH_F32, 2, {2, 2}}, {values + 2, ASH_F32, 2, {2, 1}}};
  ash_tensor masks[] = {{bytes, ASH_BOOL, 1, {3}}, {bytes, ASH_BOOL, 1, {1}}};
  ash_tensor ids[] = {{&five, ASH_I64}, {&seven, ASH_I64}};
  ash_tensor mask_pages[] = {list(masks, 2), list(NULL, 0)}, id_pages[] = {list(ids, 2), list(NULL, 0)};
  ash_tensor inputs[] = {list(views, 2), list(mask_pages, 2), list(id_pages, 2)};
  REQUIRE(!ash_run(session, inputs, 3, NULL));

  const ash_tensor none = list(NULL, 0);
  refused(session, list((ash_tensor[]){views[0], {values, ASH_F32, 2, {1, 4}}}, 2), none, none);
  refused(session, list((ash_tensor[]){views[0], none}, 2), none, none);
  refused(session, list((ash_tensor[]){views[0], {NULL, ASH_F32, 2, {2, 1}}}, 2), none, none);
  refused(session, views[0], none, none);
  refused(session, list(NULL, 1), none, none);
  refused(session, none, inputs[1], list((ash_tensor[]){list(ids, 1), none}, 2));
  ash_error error;
  REQUIRE(ash_set_result_buffer(session, 0, NULL, 0, &error) == ASH_BAD_INPUT);
  puts(error.message);

  const ash_tensor *turned = ash_result(session, 0), *kept = ash_result(session, 1);
  REQUIRE(turned->dims[0] == 2 && item(turned, 1)->dims[0] == 1 && item(turned, 1)->dims[1] == 2);
  REQUIRE(!memcmp(item(turned, 0)->data, (float[]){2, 6, 4, 8}, 16));
  REQUIRE(!memcmp(item(turned, 1)->data, (float[]){6, 8}, 8));
  REQUIRE(kept->dims[0] == 2 && item(kept, 0)->dims[0] == 2 && item(kept, 1)->dims[0] == 0);
  REQUIRE(*(int64_t *)item(item(kept, 0), 0)->data == 10 && *(int64_t *)item(item(kept, 0), 1)->data == 7);

  /* A result may be an input of the next call. */
  REQUIRE(!ash_run(session, (ash_tensor[]){list(turned->data, 1), none, none}, 3, NULL));
  REQUIRE(!memcmp(item(ash_result(session, 0), 0)->data, (float[]){4, 8, 12, 16}, 16));
  REQUIRE(ash_result(session, 1)->dims[0] == 0);
  ash_session_free(session);
  ash_model_free(model);
  return 0;
}
