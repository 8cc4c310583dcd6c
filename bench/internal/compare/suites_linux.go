package compare

var suites = []suite{
	{"passthrough", passthroughSuite},
	{"relay", relaySuite},
	{"tunnel", tunnelSuite},
}
