//! Names as g++ 12 and 16, clang 22 and rustc write them, some of them shortened. The expected text is that of
//! the declaration, spelled as c++filt spells it.

use stallscope_demangle::demangle;

/// Each line holds a symbol, a space, the name, and then any parameters after ` | `.
fn check(table: &str) {
    for line in table.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (raw, expected) = line.split_once(' ').unwrap_or((line, line));
        let found = demangle(raw);
        let expected = expected.split_once(" | ").unwrap_or((expected, ""));
        assert_eq!((&*found.name, &*found.parameters), expected, "{raw}");
    }
}

#[test]
fn other_names_stay_as_they_are() {
    check(
        "main
        f
        step.isra.0
        memcpy@@GLIBC_2.14
        _Z
        _Zzz
        _ZERO
        _Z1fIT_EvT_
        _Z1fS_
        _Z1é
        _ReadListing
        _ZGVdN4v_cos
        _GLOBAL__sub_I_main.cpp",
    );
}

#[test]
fn functions_and_variables() {
    check(
        r#"_ZNK3geo4Mesh4areaEi geo::Mesh::area | (int) const
        _Z3sumIdET_S0_ sum<double> | (double)
        _ZL2sti st | (int)
        _Z5caféi café | (int)
        _ZN12_GLOBAL__N_11FclEv (anonymous namespace)::F::operator() | ()
        _ZNO1MclEv M::operator() | () &&
        _ZNH1M2eyIRS_EEvOT_ M::ey<M&> | (this M&)
        _ZN1MnaEm M::operator new[] | (unsigned long)
        _ZN3BoxIiElsIiEEbT_ Box<int>::operator<< <int> | (int)
        _Zli3_kme operator"" _km | (long double)
        _ZN1McvPFviEEv M::operator void (*)(int) | ()
        _ZNK3BoxIiEcvT_IlEEv Box<int>::operator long<long> | () const
        _ZN3BoxIiEcv1LIJT_EEIiEEv Box<int>::operator L<int><int> | ()
        _ZN1KcvT_IiEI1WEEv K::operator W<int><W> | ()
        _Z2rpIiEPFviET_ rp<int> | (int)
        _Z2mkB2v2v mk[abi:v2] | ()
        _ZDC2sa2sbE [sa, sb]
        _ZNKSs4sizeEv std::string::size | () const"#,
    );
}

#[test]
fn constructors_and_destructors() {
    check(
        "_ZN1AC1IiEET_S1_ A::A<int> | (int, int)
        _ZN3TagB2v2D2Ev Tag[abi:v2]::~Tag | ()
        _ZNSoD0Ev std::basic_ostream<char, std::char_traits<char> >::~basic_ostream | ()
        _ZN2D1CI11ZEPiS1_ D1::Z | (int*, int*)
        _ZN2D1CI11ZIcEET_S2_ D1::Z<char> | (char, char)
        _ZN2D3CI11WIcEIiEET_PS3_S4_ D3::W<int> | (int, int*, int*)
        _ZZ4mainENUlvE_D2Ev main::{lambda()#1}::~{lambda()#1} | ()",
    );
}

#[test]
fn types() {
    check(
        "_Z1fM1PiMS_KFiiRE f | (int P::*, int (P::*)(int) const &)
        _Z1fPFPFvcEiE f | (void (*(*)(int))(char))
        _Z1fRA2_A3_iPA2_PFivE f | (int (&) [2][3], int (* (*) [2])())
        _Z1fPDoFvvEPrPVKiDnz f | (void (*)() noexcept, int const volatile* restrict*, decltype(nullptr), ...)
        _Z1fDv4_fCdDuDF16_DF64x f | (float __vector(4), double _Complex, char8_t, _Float16, _Float64x)
        _Z1fDB7_DU65_DF16bPU3AS1i f | (_BitInt(7), unsigned _BitInt(65), std::bfloat16_t, int AS1*)
        _Z2ccPU6ms_abiFviE cc | (void ms_abi (*)(int))
        _Z2t7ILi5EEvDBT__ t7<5> | (_BitInt(5))
        _Z2t5ILb1EEvPDOT_EFvvE t5<true> | (void (*)() noexcept(true))
        _Z1fIKiEvRKT_ f<int const> | (int const&)
        _Z1fIRiEvRKT_ f<int&> | (int&)
        _Z1fIA3_iEvRKT_ f<int [3]> | (int const (&) [3])",
    );
}

#[test]
fn values_as_template_arguments() {
    check(
        "_Z1fILj3ELln1ELb1ELc97EL1E1EEvv f<3u, -1l, true, (char)97, (E)1> | ()
        _Z2nvITnDaLd3ff8000000000000EEvv nv<(double)[3ff8000000000000]> | ()
        _Z2nvIXadL_ZN1P1sEvEEEvv nv<&P::s> | ()
        _Z2nvIXadL_ZNK1P1fEiEEEvv nv<&(P::f(int) const)> | ()
        _Z2nvITnDaXtl1PLi1ELi2EEEEvv nv<P{1, 2}> | ()
        _Z2nvITnDaXadsoiL_Z3arrE4EEEvv nv<&(arr.<int at offset 4>)> | ()",
    );
}

#[test]
fn dependent_names_from_both_compilers() {
    check(
        "_Z3mixIiENSt9enable_ifIXsr7is_flatIT_E5valueES2_E4typeES2_ mix<int> | (int)
        _Z3mixIiENSt9enable_ifIXsr7is_flatIT_EE5valueES1_E4typeES1_ mix<int> | (int)
        _ZN3geo2m3IiEENSt9enable_ifIXgtsrNS_2trIT_E2inE1vLi0EES3_E4typeES3_S4_ geo::m3<int> | (int, geo::tr<int>)
        _ZN3geo2m5IiTnNSt9enable_ifIXsr2trIT_EE5valueEiE4typeELi0EEEvS2_PS2_ geo::m5<int, 0> | (int, int*)",
    );
}

#[test]
fn expressions() {
    check(
        "_Z2d2I1PEvT_PDTclptadfL0p_1fLi1EEE d2<P> | (P, decltype (((&{parm#1})->f)(1))*)
        _Z2d3I1PEvT_PDTnw_S1_pifL0p_EE d3<P> | (P, decltype (new P({parm#1}))*)
        _Z1fI1PEvT_PDTgsnwadfL0p__S1_ilLi1EEE f<P> | (P, decltype (::new (&{parm#1}) P{1})*)
        _Z2d7I1PEvT_PDTqudtfL0p_1xLi1ELi2EE d7<P> | (P, decltype (({parm#1}.x)?(1) : (2))*)
        _Z1fI1PEvT_PDTcldtfL0p_coT_EE f<P> | (P, decltype (({parm#1}.(~P))())*)
        _Z1fI1PEvT_PDTcldtfL0p_dnS1_EE f<P> | (P, decltype (({parm#1}.(~P))())*)
        _Z1fI1PEvT_PDTtlS1_di1xLi1Edi1yLi2EEE f<P> | (P, decltype (P{.x=(1), .y=(2)})*)
        _Z1fI1PEvT_PDTrcPS1_Li0EE f<P> | (P, decltype (reinterpret_cast<P*>(0))*)",
    );
}

#[test]
fn packs() {
    check(
        "_Z2f6IJEEviDpT_ f6<> | (int)
        _Z1fIJiRcEEvDpOT_ f<int, char&> | (int&&, char&)
        _Z1fIJicEEv1LIJDpS0_IJT_iEEEE f<int, char> | (L<L<int, int>, L<char, int> >)
        _Z2f1IJiiEEv1IIXsZT_EEDpT_ f1<int, int> | (I<2>, int, int)
        _Z2f5IJiiEEv1IIXsPiDpT_EEES2_ f5<int, int> | (I<3>, int, int)
        _Z1fIJLi1ELi2EEEv1IIXfrplT_EE f<1, 2> | (I<((1, 2)+...)>)
        _Z2pjIJLi1ELi2EEEv1IIXsyT_Lm0EEE pj<1, 2> | (I<(1, 2)...[0ul]>)",
    );
}

#[test]
fn constraints_are_left_out() {
    check(
        "_Z2c4ITk5SmalliTk4LikeIiEiEvT_T0_ c4<int, int> | (int, int)
        _Z2c2IiQ5SmallIT_EEvS0_ c2<int> | (int)
        _Z2c6ITpTk5SmallJicEEvDpT_ c6<int, char> | (int, char)
        _Z2c5IiEvT_QrQS0__Xplfp_Li1ETNSt5decayIS0_E4typeEXmlfp_Li2ENR5SmallQ5SmallIS0_EE c5<int> | (int)
        _ZN3BoxIiE1hITk4LikeIT_EiEEvS3_ Box<int>::h<int> | (int)
        _ZN3BoxIiEF3fr2IiEEvS0_T_Q4LikeIS2_TL0__E Box<int>::fr2[friend]<int> | (Box<int>, int)
        _Z2eiUa9enable_ifIXgtfL0p_Li0EEEi ei | (int)",
    );
}

#[test]
fn local_names_and_lambdas() {
    check(
        "_ZZ3lamIiEvT_E1sB2v2 lam<int>(int)::s[abi:v2]
        _ZZ3lamIiEvT_EN2Lo1mE_0v lam<int>(int)::Lo::m | ()
        _ZZ1fvEs_0 f()::string literal
        _ZN1MUt_1uEv M::{unnamed type#1}::u | ()
        _ZZN1M1dEiEd_NKUlvE_clEv M::d(int)::{default arg#1}::{lambda()#1}::operator() | () const
        _ZNK2ilMUlT_E_clIiEEDaS0_ il::{lambda(auto:1)#1}::operator()<int> | (int) const
        _ZNK2ilMUlT_E_clIiEEDaS_ il::{lambda(auto:1)#1}::operator()<int> | (int) const
        _ZZ1fvENKUlDpT_E1_clIJiiEEEDaS0_ f()::{lambda((auto:1)...)#3}::operator()<int, int> | (int, int) const
        _ZZ1fvENKUlTyT_E_clIiEEDaS_ f()::{lambda<typename $T0>($T0)#1}::operator()<int> | (int) const",
    );
}

/// `S2_` is `T&` of `inner`, and means `T&` of `outer` where it is used. c++filt prints `int&` there.
#[test]
fn a_substituted_parameter_belongs_to_the_signature_that_uses_it() {
    check("_Z5outerIZ5innerIiEvRT_E1LEvS2_ outer<inner<int>(int&)::L> | (inner<int>(int&)::L&)");
}

#[test]
fn modules() {
    check(
        "_ZW3geoW4mesh4drawS0_4MeshPS1_ draw@geo.mesh | (Mesh@geo.mesh, Mesh@geo.mesh*)
        _ZNW3geoW4mesh4MeshC1Ev Mesh@geo.mesh::Mesh | ()
        _ZGIW3geoW4meshWP4part initializer for module geo.mesh:part",
    );
}

#[test]
fn what_the_compiler_makes() {
    check(
        "_ZThn8_N1B1fEv non-virtual thunk to B::f | ()
        _ZTv0_n32_N1BD0Ev virtual thunk to B::~B | ()
        _ZTch0_v0_n24_N1B1fEv covariant return thunk to B::f | ()
        _ZGTt1fv transaction clone for f | ()
        _ZTW2tlB2v2 TLS wrapper function for tl[abi:v2]
        _ZTC1C0_1B construction vtable for B-in-C
        _ZTIFbRlE typeinfo for bool (long&)
        _ZGVZ1fvE1x guard variable for f()::x
        _ZGR3ref_ reference temporary #0 for ref
        _GLOBAL__I__Z1fv global constructors keyed to f | ()",
    );
}

#[test]
fn suffixes_stay_on_the_name() {
    check(
        "_ZN3geo4walkEPFviE.cold geo::walk.cold | (void (*)(int))
        _ZL2sti.__uniq.1234.llvm.56 st.__uniq.1234.llvm.56 | (int)
        _Z2coi.resume co.resume | (int)
        _Z2coP12_Z2coi.Frame.actor co.actor | (_Z2coi.Frame*)
        _Znwm@plt operator new@plt | (unsigned long)
        _Znwm@@GLIBCXX_3.4 operator new@@GLIBCXX_3.4 | (unsigned long)",
    );
}

#[test]
fn rust() {
    check(
        "_ZN4core3fmt5write17h0123456789abcdefE core::fmt::write
        _ZN4core3fmt5write17h0123456789abcdefE.llvm.1234 core::fmt::write
        _ZN4core3fmt5write17h0123456789abcdefE.cold@plt core::fmt::write.cold@plt
        _ZN4demo4main28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE demo::main::{{closure}}
        _RINvCs1234_4demo4spinAhj2_EB2_ demo::spin::<[u8; 2]>
        _RNvCs1234_4demo4spin.cold demo::spin.cold",
    );
}

#[test]
fn a_cpp_variable_is_not_taken_for_rust() {
    check(
        "_ZN3sha2h0E sha::h0
        _ZN12_GLOBAL__N_15tableE (anonymous namespace)::table
        _ZN1a17h0123456789abcdefEi a::h0123456789abcdef | (int)",
    );
}
