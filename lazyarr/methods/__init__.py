"""What completes `Array` once the operations exist: operators, attributes and protocols."""
