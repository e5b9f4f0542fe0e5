/* Asks NVML about a CUDA device. The two number devices differently, so they meet at its PCI id. */
#include "tools/gpubuf/info/nvml.h"

#ifdef HAVE_CUDA
#include "plugins/backend/cuda/driver.h"

#include <dlfcn.h>
#include <stdio.h>

/* These follow nvml.h, which not every toolkit has. A result of zero is success. */
typedef struct nvml_memory {
    unsigned long long total, free, used;
} nvml_memory;
typedef int nvml_init(void);
typedef int nvml_find_device(const char *pci_id, void **out);
typedef int nvml_describe_memory(void *device, nvml_memory *out);

#define FIND(library, type, name) (__extension__(type *) dlsym(library, name))

static gpubuf_status fail_silently(gpubuf_status status, const char *format, ...)
{
    (void)format;
    return status;
}

static bool pci_id_of(int number, char *out, size_t capacity)
{
    cuda_driver driver = {0};
    CUdevice device = 0;
    int domain = 0;
    int bus = 0;
    int slot = 0;
    if (driver_load(&driver, fail_silently) != GPUBUF_OK || driver.DeviceGet(&device, number) ||
        driver.DeviceGetAttribute(&domain, CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, device) ||
        driver.DeviceGetAttribute(&bus, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, device) ||
        driver.DeviceGetAttribute(&slot, CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID, device)) {
        return false;
    }
    (void)snprintf(out, capacity, "%08x:%02x:%02x.0", (unsigned)domain, (unsigned)bus,
                   (unsigned)slot);
    return true;
}

bool nvml_free_bytes(int device, size_t *out)
{
    void *const library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_NODELETE);
    if (!library) {
        return false;
    }
    nvml_init *const init = FIND(library, nvml_init, "nvmlInit_v2");
    nvml_find_device *const find =
        FIND(library, nvml_find_device, "nvmlDeviceGetHandleByPciBusId_v2");
    nvml_describe_memory *const describe =
        FIND(library, nvml_describe_memory, "nvmlDeviceGetMemoryInfo");
    char pci_id[sizeof "ffffffff:ffffffff:ffffffff.0"];
    void *handle = NULL;
    nvml_memory memory = {0};
    const bool is_known = init && find && describe && pci_id_of(device, pci_id, sizeof pci_id) &&
                          init() == 0 && find(pci_id, &handle) == 0 &&
                          describe(handle, &memory) == 0;
    dlclose(library);
    if (is_known) {
        *out = memory.free;
    }
    return is_known;
}
#else
bool nvml_free_bytes(int device, size_t *out) /* NOLINT(readability-non-const-parameter) */
{
    (void)device, (void)out;
    return false;
}
#endif
