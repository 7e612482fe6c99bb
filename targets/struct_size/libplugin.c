// Bug: this plugin is built for version 2 of struct plugin_info, and its host for version 1.
#define PLUGIN_API 2
#include "plugin.h"

void plugin_describe(struct plugin_info *info) {
    info->name = "resample";
    info->version = 3;
    info->capabilities = 0x15;
}
