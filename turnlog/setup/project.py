"""`save_rule`, under the name that the manual first gave it."""

from turnlog.project import save_rule as save_rule
