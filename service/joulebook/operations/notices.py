"""Messages to users."""

from joulebook.operations import Operation

OPERATIONS = {
    "messages": Operation("GET", "messages", "notices.log:page"),
    "send_messages": Operation("POST", "messages/send", "notices.log:send_now"),
    "test_message": Operation("POST", "messages/test", "notices.log:send_test"),
    "preferences": Operation("GET", "messages/preferences", "notices.preferences:show"),
    "set_preferences": Operation("PUT", "messages/preferences", "notices.preferences:change"),
    "import_addresses": Operation("POST", "messages/addresses", "notices.preferences:import_addresses"),
}
