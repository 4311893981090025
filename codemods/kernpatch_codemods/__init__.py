"""Built-in codemods, one a module. Modules that start with an underscore hold what they share."""
