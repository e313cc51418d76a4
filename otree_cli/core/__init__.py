"""The log, the policy protocol, arrays, compiling, errors, limits and seeds."""
