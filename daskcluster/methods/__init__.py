"""The clustering methods, written against the engine's passes and samples."""
