"""Messages to users."""

from joulebook.interfaces.operations import Operation

OPERATIONS = {
    "messages": Operation("GET", "messages", "features.notices.log:page"),
    "send_messages": Operation("POST", "messages/send", "features.notices.log:send_now"),
    "test_message": Operation("POST", "messages/test", "features.notices.log:send_test"),
    "preferences": Operation("GET", "messages/preferences", "features.notices.preferences:show"),
    "set_preferences": Operation("PUT", "messages/preferences", "features.notices.preferences:change"),
    "import_addresses": Operation("POST", "messages/addresses", "features.notices.preferences:import_addresses"),
}
