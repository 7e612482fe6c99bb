// The interface between the host and its plugins. Version 2 added a field.
#pragma once

struct plugin_info {
    const char *name;
    long version;
#if PLUGIN_API >= 2
    long capabilities;
#endif
};
