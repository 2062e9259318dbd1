"""The compiled loops. They check no bounds, allocate nothing, and reach memory by address."""
