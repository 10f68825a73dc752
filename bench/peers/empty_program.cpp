// What any C++ process costs. The stream keeps the C++ library linked, as it is in a program that does anything.

#include <iostream>

int main() { std::cout << "0\n"; }
