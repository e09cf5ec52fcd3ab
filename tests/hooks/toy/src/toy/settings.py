from evenhand import settings
from evenhand.hooks.run import LineageHooks

HOOKS = (LineageHooks(),)
SESSION_CLASS = settings.SESSION_CLASS
CONTEXT_CLASS = settings.CONTEXT_CLASS
CONFIG_LOADER_CLASS = settings.CONFIG_LOADER_CLASS
DATA_CATALOG_CLASS = settings.DATA_CATALOG_CLASS
DISABLE_HOOKS_FOR_PLUGINS = settings.DISABLE_HOOKS_FOR_PLUGINS
