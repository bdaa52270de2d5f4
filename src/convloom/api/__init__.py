"""The jobs that draw on several parts of convloom, as `convloom` exports them."""
