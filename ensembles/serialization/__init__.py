"""The model file: a versioned archive of JSON and arrays, without pickle."""
