/* Chooses the device, by the keys `platform` and `device`. */
#include "plugins/strategy/opencl/opencl.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Far more than any machine has. Those past these counts are not looked at. */
enum {
    MOST_PLATFORMS = 32,
    MOST_DEVICES = 128,
};

/* A platform or a device, with the number and name by which a key may ask for it. */
typedef struct {
    cl_uint number;
    char name[OPENCL_TEXT_BYTES];
    cl_device_type type; /* Zero for a platform. */
} candidate;

typedef struct {
    const opencl_driver *cl;
    const gpubuf_value *platform_key, *device_key;
    cl_device_id best; /* NULL until one is found. */
    cl_device_type best_type;
    bool any_usable;
    char listing[400]; /* Of all the devices seen, for the message. */
} search;

static bool is_keyword(const gpubuf_value *key, const char *keyword)
{
    return key->keyword >= 0 && strcmp(key->text, keyword) == 0;
}

static bool key_allows(const gpubuf_value *key, const candidate *found)
{
    if (key->keyword >= 0) {
        return is_keyword(key, "auto") ||
               (found->type & (is_keyword(key, "gpu") ? CL_DEVICE_TYPE_GPU : CL_DEVICE_TYPE_CPU));
    }
    const bool is_number = key->text[strspn(key->text, "0123456789")] == '\0';
    return is_number ? strtoull(key->text, NULL, 10) == found->number
                     : strcasestr(found->name, key->text) != NULL;
}

/* A CPU comes last, since its copies only cost time: the host strategy needs none. */
static int preference(cl_device_type type)
{
    if (type & CL_DEVICE_TYPE_GPU) {
        return 2;
    }
    return type & CL_DEVICE_TYPE_CPU ? 0 : 1;
}

/* NULL if it is usable. A driver older than OpenCL 2.0 refuses the question about SVM. */
static const char *why_unusable(const opencl_driver *cl, cl_device_id id)
{
    cl_device_svm_capabilities svm = 0;
    cl_bool available = CL_FALSE;
    (void)cl->GetDeviceInfo(id, CL_DEVICE_SVM_CAPABILITIES, sizeof svm, &svm, NULL);
    (void)cl->GetDeviceInfo(id, CL_DEVICE_AVAILABLE, sizeof available, &available, NULL);
    if (!(svm & CL_DEVICE_SVM_COARSE_GRAIN_BUFFER)) {
        return ", which has no shared virtual memory";
    }
    return available ? NULL : ", which is not available";
}

static void consider_device(search *self, const candidate *platform, cl_uint number,
                            cl_device_id id)
{
    candidate device = {.number = number};
    (void)self->cl->GetDeviceInfo(id, CL_DEVICE_NAME, sizeof device.name, device.name, NULL);
    (void)self->cl->GetDeviceInfo(id, CL_DEVICE_TYPE, sizeof device.type, &device.type, NULL);
    const char *const obstacle = why_unusable(self->cl, id);

    const size_t used = strlen(self->listing);
    (void)snprintf(self->listing + used, sizeof self->listing - used,
                   "%splatform %u '%.60s' device %u '%.60s'%s", used ? "; " : "", platform->number,
                   platform->name, number, device.name, obstacle ? obstacle : "");
    if (obstacle) {
        return;
    }
    self->any_usable = true;
    if (key_allows(self->platform_key, platform) && key_allows(self->device_key, &device) &&
        (!self->best || preference(device.type) > preference(self->best_type))) {
        self->best = id;
        self->best_type = device.type;
    }
}

/* A platform that cannot list its devices has none, and does not hide the other platforms. */
static void consider_platform(search *self, cl_uint number, cl_platform_id id)
{
    candidate platform = {.number = number};
    cl_device_id devices[MOST_DEVICES];
    cl_uint count = 0;
    (void)self->cl->GetPlatformInfo(id, CL_PLATFORM_NAME, sizeof platform.name, platform.name,
                                    NULL);
    if (self->cl->GetDeviceIDs(id, CL_DEVICE_TYPE_ALL, MOST_DEVICES, devices, &count) ==
        CL_SUCCESS) {
        for (cl_uint i = 0; i < min_size(count, MOST_DEVICES); i++) {
            consider_device(self, &platform, i, devices[i]);
        }
    }
}

gpubuf_status opencl_choose_device(const opencl_instance *opencl, cl_device_id *out)
{
    const gpubuf_services *const services = opencl->services;
    search found = {.cl = opencl->cl,
                    .platform_key = services->option(services, "platform"),
                    .device_key = services->option(services, "device")};
    cl_platform_id platforms[MOST_PLATFORMS];
    cl_uint count = 0;
    if (opencl->cl->GetPlatformIDs(MOST_PLATFORMS, platforms, &count) == CL_SUCCESS) {
        for (cl_uint i = 0; i < min_size(count, MOST_PLATFORMS); i++) {
            consider_platform(&found, i, platforms[i]);
        }
    }
    if (found.best) {
        *out = found.best;
        return GPUBUF_OK;
    }
    if (!found.listing[0]) {
        return services->fail(GPUBUF_ERROR_NO_DEVICE,
                              "OpenCL has no device; install the GPU's OpenCL driver, or "
                              "pocl-opencl-icd for the CPU");
    }
    if (!found.any_usable) {
        return services->fail(GPUBUF_ERROR_NO_DEVICE, "no OpenCL device is usable. There is %s",
                              found.listing);
    }
    /* Not NO_DEVICE, or the fallback would hide a misspelt key. */
    return services->fail(GPUBUF_ERROR_CONFIG,
                          "no usable device matches platform = %s (%s) and device = %s (%s). "
                          "There is %s",
                          found.platform_key->text, found.platform_key->origin,
                          found.device_key->text, found.device_key->origin, found.listing);
}
