/* The CUDA calls behind the staging ring. Their `self` is a cuda_instance. */
#ifndef PLUGINS_BACKEND_CUDA_STAGING_BACKEND_H
#define PLUGINS_BACKEND_CUDA_STAGING_BACKEND_H

#include "plugins/support/staging/staging.h"

/* Those that take a queue expect its device to have been entered. */
extern const staging_backend cuda_staging_backend;

#endif
