"""Whether the model knows the answer, which heads carry it, and what outweighs them."""
