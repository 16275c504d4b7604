"""Types that a user configures or implements, which the client hands to a service."""
