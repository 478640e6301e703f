"""The IR to what the engine needs: the structure, the slots' layout, the parameter vector and design columns."""
