#include "model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cpu.h"
#include "error.h"

static const char CODE_PREFIX[] = "code:";

/* Linux's targets name no system. */
static int system_of(const char *target) {
  static const char *const SYSTEMS[] = {"android", "macos", "wasm", "windows"};
  int index = sizeof SYSTEMS / sizeof *SYSTEMS;
  while (index-- && strncmp(target, SYSTEMS[index], strlen(SYSTEMS[index]))) continue;
  return index;
}

static ash_status refuse_targets(const ash_image *image, ash_error *error) {
  const char *best = ash_runnable_targets().names[0];
  if (!best) return ash_refuse(error, ASH_BAD_FILE, "%s is for another CPU: this one has no target", image->label);
  char held[160] = "";
  bool is_for_this_system = false;
  const ash_section *section = ash_image_sections(image);
  for (uint32_t left = ash_image_header(image)->section_count; left--; section++) {
    if (strncmp(section->name, CODE_PREFIX, strlen(CODE_PREFIX))) continue;
    const char *target = section->name + strlen(CODE_PREFIX);
    const size_t used = strlen(held);
    snprintf(held + used, sizeof held - used, "%s%s", used ? ", " : "", target);
    is_for_this_system |= system_of(target) == system_of(best);
  }
  if (system_of(best) == system_of("wasm")) best = "wasm"; /* a page is for other engines than this one too */
  return ash_refuse(error, ASH_BAD_FILE,
                    "%s is for another %s: it holds code for %s, and must be compiled with target=\"%s\" to run here",
                    image->label, is_for_this_system ? "CPU" : "system", held[0] ? held : "no target", best);
}

/* After an entry point's number, a section's name has no room for the whole of "windows-". */
static ash_span code_for(const ash_image *image, int32_t entry, const char *target) {
  static const char WINDOWS[] = "windows-";
  if (!entry || strncmp(target, WINDOWS, strlen(WINDOWS))) return ash_image_section(image, entry, CODE_PREFIX, target);
  return ash_image_section(image, entry, "code:win-", target + strlen(WINDOWS));
}

static ash_status prepare(ash_model *model, int32_t entry, ash_error *error) {
  const ash_image *image = &model->image;
  ash_span weights = ash_image_section(image, 0, "", "weights");
  ash_span interface = ash_image_section(image, entry, "", "interface");
  model->weights = weights.bytes;
  ash_status status = ash_interface_read(&model->interface, interface, weights.size);
  if (status == ASH_OUT_OF_MEMORY) return ash_refuse(error, status, "cannot allocate a model");
  if (status || !weights.bytes)
    return ash_refuse(error, ASH_BAD_FILE, "%s was altered or damaged: its interface is malformed", image->label);
  for (size_t at = 0; at < sizeof ash_image_header(image)->content_hash; at++)
    snprintf(model->content_hash + 2 * at, 3, "%02x", ash_image_header(image)->content_hash[at]);

  const ash_targets runnable = ash_runnable_targets();
  for (const char *const *target = runnable.names; *target; target++) {
    ash_span library = code_for(image, entry, *target);
    if (!library.bytes) continue;
    model->target = *target;
    return ash_code_open(&model->code, library, image->label, error);
  }
  return refuse_targets(image, error);
}

ash_status ash_model_from_image(ash_image *image, int32_t entry, ash_model **loaded, ash_error *error) {
  ash_model *model = calloc(1, sizeof *model);
  if (!model) {
    ash_image_close(image);
    return ash_refuse(error, ASH_OUT_OF_MEMORY, "cannot allocate a model");
  }
  model->owners = 1;
  model->image = *image;
  ash_status status = prepare(model, entry, error);
  if (status) ash_model_free(model);
  else *loaded = model;
  return status;
}

ash_status ash_load(const char *path, ash_model **model, ash_error *error) {
  if (model) *model = NULL;
  if (!path || !model) return ash_refuse(error, ASH_BAD_INPUT, "ash_load: an argument is NULL");
  ash_image image;
  ash_status status = ash_image_open(&image, path, error);
  return status ? status : ash_model_from_image(&image, 0, model, error);
}

ash_status ash_load_memory(const void *bytes, size_t size, ash_model **model, ash_error *error) {
  if (model) *model = NULL;
  if (!bytes || !model) return ash_refuse(error, ASH_BAD_INPUT, "ash_load_memory: an argument is NULL");
  ash_image image;
  ash_status status = ash_image_wrap(&image, bytes, size, error);
  return status ? status : ash_model_from_image(&image, 0, model, error);
}

void ash_model_free(ash_model *model) {
  if (!model || --model->owners) return;
  ash_code_close(&model->code);
  ash_interface_free(&model->interface);
  ash_image_close(&model->image);
  free(model);
}

const char *ash_signature(const ash_model *model) { return model ? model->interface.signature : NULL; }

const char *ash_content_hash(const ash_model *model) { return model ? model->content_hash : NULL; }

const char *ash_target(const ash_model *model) { return model ? model->target : NULL; }

const ash_tensor_info *ash_describe_input(const ash_model *model, int32_t index) {
  return model && index >= 0 && index < model->interface.passed_count ? &model->interface.passed[index].info : NULL;
}

const ash_tensor_info *ash_describe_result(const ash_model *model, int32_t index) {
  const bool exists = model && index >= 0 && index < model->interface.returned_count;
  return exists ? &model->interface.returned[index].info : NULL;
}

const ash_size_info *ash_describe_size(const ash_model *model, int32_t index) {
  return model && index >= 0 && index < model->interface.size_count ? &model->interface.sizes[index] : NULL;
}
