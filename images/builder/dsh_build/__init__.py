"""Compiles tools into components, inside the builder image."""
