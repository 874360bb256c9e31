/* Works in a function whose name is given when it is built. */
#include "job.h"

FRAME double NAME(void) { return spin(0.06); }

int main(void) { return NAME() < 0; }
