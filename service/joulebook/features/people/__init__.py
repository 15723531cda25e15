"""What an admin does about a person: join, retire, export and forget."""
