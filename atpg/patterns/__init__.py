"""Pattern sets, the conditions that they hold under, and the rule that judges a device."""
