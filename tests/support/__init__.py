"""What the tests share: loopback servers, stand-in repositories, and real programs as judges."""
