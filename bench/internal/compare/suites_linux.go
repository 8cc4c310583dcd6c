package compare

var suites = []suite{
	{"passthrough", passthroughSuite},
}
