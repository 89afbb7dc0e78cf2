ropesearch_test(hub_test SOURCES hub_test.cc http_server.cc LIBRARIES ropesearch_hub)
