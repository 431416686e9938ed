"""The controller, and the policies that size pools and pace producers."""
